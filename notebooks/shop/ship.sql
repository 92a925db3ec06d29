\set order random(1, 30000)
UPDATE orders SET status = IF(status = 'paid', 'shipped', 'paid') WHERE id = :order;
