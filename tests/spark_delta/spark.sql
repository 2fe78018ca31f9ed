-- Spark 4.0.0 with Delta Lake 4.0.0 wrote the tables in this folder from these statements, since
-- the `deltalake` package writes no deletion vectors and renames no columns. Each is one commit.
CREATE TABLE vectors USING delta PARTITIONED BY (day) TBLPROPERTIES (delta.enableDeletionVectors = true)
  AS SELECT id, id % 5 AS user_id, IF(id < 10, DATE '2026-03-01', DATE '2026-03-02') AS day FROM range(0, 20, 1, 1);
DELETE FROM vectors WHERE user_id = 2;
DELETE FROM vectors WHERE id = 3;
UPDATE vectors SET user_id = 77 WHERE id = 4;
MERGE INTO vectors USING (SELECT id, 88L AS user_id, DATE '2026-03-02' AS day FROM range(15, 21, 5, 1)) AS s
  ON vectors.id = s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *;
OPTIMIZE vectors;
INSERT INTO vectors VALUES (21, 1, NULL);

CREATE TABLE renamed USING delta AS SELECT 1L AS id, 'secret' AS email, 10L AS a, 20L AS b,
  named_struct('old', 'x') AS item, array(named_struct('old', 5L)) AS seen;
ALTER TABLE renamed SET TBLPROPERTIES (delta.columnMapping.mode = 'name');
ALTER TABLE renamed RENAME COLUMN a TO swap;
ALTER TABLE renamed RENAME COLUMN b TO a;
ALTER TABLE renamed RENAME COLUMN swap TO b;
ALTER TABLE renamed RENAME COLUMN item.old TO kind;
ALTER TABLE renamed RENAME COLUMN seen.element.old TO id;
ALTER TABLE renamed DROP COLUMN email;
ALTER TABLE renamed ADD COLUMN email STRING;
INSERT INTO renamed VALUES (2, 11, 21, named_struct('kind', 'y'), array(named_struct('id', 6L)), 'new');

CREATE TABLE by_id USING delta PARTITIONED BY (at) TBLPROPERTIES (delta.columnMapping.mode = 'id')
  AS SELECT 1L AS id, TIMESTAMP '2026-03-01 12:30:00Z' AS at;
