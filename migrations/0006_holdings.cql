-- What is held of an account that is fetched on demand, as JSON. Empty for any other.
ALTER TABLE accounts ADD held text;
