\set w random(1, :warehouses)
\set d random(1, 10)
-- 60% of customers are looked up by their last name.
\set by_name (random(0, 99) + 60) / 100
\set name ((random(0, 255) | random(0, 999)) + 223) % 1000
\set c ((random(0, 1023) | random(1, 3000)) + 259) % 3000 + 1
CALL order_status(:w, :d, :by_name, :name, :c);
