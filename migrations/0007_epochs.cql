-- The epoch of its account in which a record was stored. Null is 0.
ALTER TABLE records ADD epoch int;

-- All that is known of an account, in the binary form of src/format/binary.rs. Where it is null, the
-- other columns are read.
ALTER TABLE accounts ADD state blob;
