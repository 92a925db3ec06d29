\set product random_zipfian(1, 2000, 0.9)
SELECT COUNT(*), AVG(stars) FROM reviews WHERE product_id = :product;
