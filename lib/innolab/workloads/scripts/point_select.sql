\set t random(1, :tables)
\set id random(1, :rows)
SELECT c FROM sbtest:t WHERE id = :id;
