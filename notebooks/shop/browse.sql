\set category random(0, 39)
SELECT id, name, price FROM products WHERE category = :category ORDER BY price, id LIMIT 20;
