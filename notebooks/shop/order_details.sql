\set order random(1, 30000)
SELECT p.name, i.quantity, i.price FROM order_items i JOIN products p ON p.id = i.product_id WHERE i.order_id = :order;
