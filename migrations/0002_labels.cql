-- Labels, negations included. `page` is the start of the subject: 16 bytes of an at:// URI, or 10
-- of a DID. Pages keep the subjects' order, so that a prefix is read without a scan.

CREATE TABLE IF NOT EXISTS labels (
    page text,
    uri text,
    src text,
    val text,
    label text,
    PRIMARY KEY (page, uri, src, val)
);

-- The pages that have ever held a label, for prefixes that are shorter than a page's name.
CREATE TABLE IF NOT EXISTS label_pages (
    singleton int,
    page text,
    PRIMARY KEY (singleton, page)
);
