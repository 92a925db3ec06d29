-- A small web shop with made-up rows. It loads on every engine from MySQL 5.5 on.
CREATE TABLE customers (
  id INT AUTO_INCREMENT PRIMARY KEY, email VARCHAR(80) NOT NULL, name VARCHAR(60) NOT NULL, UNIQUE KEY email (email)
) ENGINE = InnoDB;
CREATE TABLE products (
  id INT PRIMARY KEY, category INT NOT NULL, name VARCHAR(60) NOT NULL, price DECIMAL(8, 2) NOT NULL, stock INT NOT NULL,
  KEY category (category, price), KEY name (name)
) ENGINE = InnoDB;
CREATE TABLE orders (
  id INT AUTO_INCREMENT PRIMARY KEY, customer_id INT NOT NULL, placed DATETIME NOT NULL, status VARCHAR(10) NOT NULL
) ENGINE = InnoDB;
CREATE TABLE order_items (
  order_id INT NOT NULL, product_id INT NOT NULL, quantity INT NOT NULL, price DECIMAL(8, 2) NOT NULL,
  PRIMARY KEY (order_id, product_id), FOREIGN KEY (order_id) REFERENCES orders (id)
) ENGINE = InnoDB;
CREATE TABLE reviews (
  id INT AUTO_INCREMENT PRIMARY KEY, product_id INT NOT NULL, stars TINYINT NOT NULL, KEY product_id (product_id)
) ENGINE = InnoDB;

CREATE TABLE digits (d INT);
INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
CREATE TABLE numbers (n INT PRIMARY KEY);
INSERT INTO numbers
SELECT 1 + a.d + 10 * b.d + 100 * c.d + 1000 * d.d + 10000 * e.d AS n
FROM digits a, digits b, digits c, digits d, digits e WHERE e.d < 3 ORDER BY n;

INSERT INTO customers SELECT n, CONCAT('shopper', n, '@example.com'), CONCAT('Shopper ', n) FROM numbers WHERE n <= 5000;
INSERT INTO products SELECT n, n % 40, CONCAT('Item ', n), 1 + n * 37 % 9000 / 100, 1000000 FROM numbers WHERE n <= 2000;
INSERT INTO orders SELECT n, 1 + n * 7919 % 5000, '2024-01-01' + INTERVAL n * 10 MINUTE, 'paid' FROM numbers;
INSERT INTO order_items SELECT n, 1 + (n * 31 + d * 577) % 2000, 1 + d, 9.99 FROM numbers, digits WHERE d < 2 ORDER BY n;
INSERT INTO reviews SELECT n, 1 + n * 13 % 2000, 1 + n % 7 % 5 FROM numbers WHERE n <= 20000;
DROP TABLE digits, numbers;
