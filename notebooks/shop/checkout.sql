\set customer random(1, 5000)
\set product random(1, 2000)
BEGIN;
SELECT price FROM products WHERE id = :product FOR UPDATE \gset
UPDATE products SET stock = stock - 1 WHERE id = :product;
INSERT INTO orders (customer_id, placed, status) VALUES (:customer, '2025-01-01', 'paid') \gset
INSERT INTO order_items (order_id, product_id, quantity, price) VALUES (:insert_id, :product, 1, :price);
COMMIT;
