CREATE TABLE batches (number INTEGER PRIMARY KEY, sender BLOB, lines BLOB);
CREATE INDEX by_sender ON batches (sender, number);
INSERT INTO batches VALUES
  (4, CAST('{"name":"a","pod":"shop/a-1","podUid":"u-1"}' AS BLOB), CAST('first' || char(10) AS BLOB)),
  (5, CAST('{"name":"b"}' AS BLOB), CAST('second' || char(10) AS BLOB)),
  (7, CAST('{"name":"a","pod":"shop/a-1","podUid":"u-1"}' AS BLOB), CAST('third' || char(10) AS BLOB));
