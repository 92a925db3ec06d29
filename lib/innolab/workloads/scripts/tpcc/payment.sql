\set w random(1, :warehouses)
\set d random(1, 10)
-- 15% of customers belong to another warehouse, if there is one.
\set remote (random(0, 99) + 15) / 100
\set c_w (:w - 1 + :remote * random(1, :warehouses - 1 + 1 / :warehouses)) % :warehouses + 1
\set c_d (1 - :remote) * :d + :remote * random(1, 10)
-- 60% of customers are looked up by their last name.
\set by_name (random(0, 99) + 60) / 100
\set name ((random(0, 255) | random(0, 999)) + 223) % 1000
\set c ((random(0, 1023) | random(1, 3000)) + 259) % 3000 + 1
\set cents random(100, 500000)
CALL payment(:w, :d, :c_w, :c_d, :by_name, :name, :c, :cents);
