-- The statements of sysbench's oltp_read_only: ten point selects and four ranges of 100 rows.
BEGIN;
\set t random(1, :tables)
\set id random(1, :rows)
SELECT c FROM sbtest:t WHERE id = :id;
\set id random(1, :rows)
SELECT c FROM sbtest:t WHERE id = :id;
\set id random(1, :rows)
SELECT c FROM sbtest:t WHERE id = :id;
\set id random(1, :rows)
SELECT c FROM sbtest:t WHERE id = :id;
\set id random(1, :rows)
SELECT c FROM sbtest:t WHERE id = :id;
\set id random(1, :rows)
SELECT c FROM sbtest:t WHERE id = :id;
\set id random(1, :rows)
SELECT c FROM sbtest:t WHERE id = :id;
\set id random(1, :rows)
SELECT c FROM sbtest:t WHERE id = :id;
\set id random(1, :rows)
SELECT c FROM sbtest:t WHERE id = :id;
\set id random(1, :rows)
SELECT c FROM sbtest:t WHERE id = :id;

\set t random(1, :tables)
\set id random(1, :rows)
\set last :id + 99
SELECT c FROM sbtest:t WHERE id BETWEEN :id AND :last;

\set t random(1, :tables)
\set id random(1, :rows)
\set last :id + 99
SELECT SUM(k) FROM sbtest:t WHERE id BETWEEN :id AND :last;

\set t random(1, :tables)
\set id random(1, :rows)
\set last :id + 99
SELECT c FROM sbtest:t WHERE id BETWEEN :id AND :last ORDER BY c;

\set t random(1, :tables)
\set id random(1, :rows)
\set last :id + 99
SELECT DISTINCT c FROM sbtest:t WHERE id BETWEEN :id AND :last ORDER BY c;
COMMIT;
