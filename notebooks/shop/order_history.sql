\set customer random(1, 5000)
SELECT id, placed, status FROM orders WHERE customer_id = :customer ORDER BY placed DESC, id DESC LIMIT 10;
