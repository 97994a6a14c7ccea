-- Projection: the Merkle tree's complete subtrees of 256 events and more. The notary checks what
-- it reads here against its checkpoint, and hashes the events again if a row is missing or wrong.
CREATE TABLE placet.tree (
    level    smallint NOT NULL,
    position bigint NOT NULL,
    hash     bytea NOT NULL,
    PRIMARY KEY (level, position)
);
