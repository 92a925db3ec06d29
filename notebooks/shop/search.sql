\set words random_string('Item 1##%')
SELECT id, name FROM products WHERE name LIKE :words ORDER BY name LIMIT 10;
