ALTER TABLE orders ADD INDEX customer_id (customer_id);
