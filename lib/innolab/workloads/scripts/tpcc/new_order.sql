\set w random(1, :warehouses)
\set d random(1, 10)
-- NURand(1023, 1, 3000): some customers are far busier than others.
\set c ((random(0, 1023) | random(1, 3000)) + 259) % 3000 + 1
\set lines random(5, 15)
-- One order in a hundred names an item that does not exist, and is rolled back.
\set unused_item random(1, 100) / 100
\set seed random(0, 1000000000000)
CALL new_order(:w, :d, :c, :lines, :unused_item, :seed, :warehouses);
