\set product random_zipfian(1, 2000, 0.9)
SELECT name, price, stock FROM products WHERE id = :product;
