-- The five transactions of clauses 2.4 to 2.8. A deadlock ends the CALL with an error, and the driver retries it.

-- In the tables' character set. MySQL 5.5.9 leaks memory, and slows down, each time a procedure converts a literal.
SET NAMES latin1;
DELIMITER //

-- A number in 0 .. size - 1 that depends only on the order's seed and on n, so that a retry orders the same items.
-- CRC32 is the one hash that every engine has. It is linear, so a second round hashes the first one's decimal digits.
CREATE FUNCTION draw(seed BIGINT, n INT, size INT) RETURNS INT DETERMINISTIC NO SQL
RETURN CRC32(CONCAT(CRC32(CONCAT(seed, ':', n)), ':', seed)) % size //

-- The customer in the middle of those with the last name that a number in 0 .. 999 spells.
CREATE PROCEDURE customer_by_name(w INT, d INT, number INT, OUT c INT)
BEGIN
  DECLARE name VARCHAR(16) CHARSET latin1;
  DECLARE middle INT;
  SET name = CONCAT(
    ELT(number DIV 100 + 1, 'BAR', 'OUGHT', 'ABLE', 'PRI', 'PRES', 'ESE', 'ANTI', 'CALLY', 'ATION', 'EING'),
    ELT(number DIV 10 % 10 + 1, 'BAR', 'OUGHT', 'ABLE', 'PRI', 'PRES', 'ESE', 'ANTI', 'CALLY', 'ATION', 'EING'),
    ELT(number % 10 + 1, 'BAR', 'OUGHT', 'ABLE', 'PRI', 'PRES', 'ESE', 'ANTI', 'CALLY', 'ATION', 'EING'));
  SELECT (COUNT(*) - 1) DIV 2 INTO middle FROM customer WHERE c_w_id = w AND c_d_id = d AND c_last = name;
  SELECT c_id INTO c FROM customer WHERE c_w_id = w AND c_d_id = d AND c_last = name ORDER BY c_first LIMIT middle, 1;
END //

CREATE PROCEDURE new_order(w INT, d INT, c INT, line_count INT, unused_item INT, seed BIGINT, warehouses INT)
ordering: BEGIN
  DECLARE o, item_id, supplier, quantity, in_stock INT;
  DECLARE n INT DEFAULT 0;
  DECLARE all_local INT DEFAULT 1;
  DECLARE warehouse_tax, district_tax, discount DECIMAL(4, 4);
  DECLARE price DECIMAL(5, 2);
  DECLARE total DECIMAL(12, 2) DEFAULT 0;
  DECLARE dist_info, item_name, last_name, credit, item_data, stock_data VARCHAR(50) CHARSET latin1;
  DECLARE brands VARCHAR(15) CHARSET latin1 DEFAULT '';
  DECLARE CONTINUE HANDLER FOR NOT FOUND SET price = NULL;

  START TRANSACTION;
  SELECT w_tax, c_discount, c_last, c_credit INTO warehouse_tax, discount, last_name, credit
    FROM warehouse, customer WHERE w_id = w AND c_w_id = w AND c_d_id = d AND c_id = c;
  SELECT d_next_o_id, d_tax INTO o, district_tax FROM district WHERE d_w_id = w AND d_id = d FOR UPDATE;
  UPDATE district SET d_next_o_id = o + 1 WHERE d_w_id = w AND d_id = d;

  WHILE n < line_count DO
    SET n = n + 1, supplier = w, quantity = draw(seed, n, 10) + 1;
    SET item_id = ((draw(seed, 100 + n, 8192) | (draw(seed, 200 + n, 100000) + 1)) + 7911) % 100000 + 1;
    IF n = line_count AND unused_item THEN SET item_id = 100001; END IF;
    IF warehouses > 1 AND draw(seed, 300 + n, 100) = 0 THEN
      SET supplier = (w + draw(seed, 400 + n, warehouses - 1)) % warehouses + 1, all_local = 0;
    END IF;

    SELECT i_price, i_name, i_data INTO price, item_name, item_data FROM item WHERE i_id = item_id;
    IF price IS NULL THEN
      ROLLBACK;
      SELECT o AS o_id, 'Item number is not valid' AS message;
      LEAVE ordering;
    END IF;
    SELECT s_quantity, s_data, ELT(d, s_dist_01, s_dist_02, s_dist_03, s_dist_04, s_dist_05,
                                      s_dist_06, s_dist_07, s_dist_08, s_dist_09, s_dist_10)
      INTO in_stock, stock_data, dist_info FROM stock WHERE s_w_id = supplier AND s_i_id = item_id FOR UPDATE;
    UPDATE stock SET s_quantity = in_stock - quantity + IF(in_stock - quantity >= 10, 0, 91), s_ytd = s_ytd + quantity,
                     s_order_cnt = s_order_cnt + 1, s_remote_cnt = s_remote_cnt + (supplier <> w)
      WHERE s_w_id = supplier AND s_i_id = item_id;
    INSERT INTO order_line VALUES (w, d, o, n, item_id, supplier, NULL, quantity, quantity * price, dist_info);
    SET total = total + quantity * price,
        brands = CONCAT(brands, IF(item_data LIKE '%ORIGINAL%' AND stock_data LIKE '%ORIGINAL%', 'B', 'G'));
  END WHILE;

  INSERT INTO orders VALUES (w, d, o, c, NOW(), NULL, line_count, all_local);
  INSERT INTO new_orders VALUES (w, d, o);
  COMMIT;
  SELECT o AS o_id, last_name, credit, brands, total * (1 - discount) * (1 + warehouse_tax + district_tax) AS total;
END //

CREATE PROCEDURE payment(w INT, d INT, c_w INT, c_d INT, by_name INT, name_number INT, c INT, cents INT)
BEGIN
  DECLARE amount DECIMAL(6, 2) DEFAULT cents / 100;
  DECLARE warehouse_name, district_name VARCHAR(10) CHARSET latin1;

  START TRANSACTION;
  UPDATE warehouse SET w_ytd = w_ytd + amount WHERE w_id = w;
  SELECT w_name INTO warehouse_name FROM warehouse WHERE w_id = w;
  UPDATE district SET d_ytd = d_ytd + amount WHERE d_w_id = w AND d_id = d;
  SELECT d_name INTO district_name FROM district WHERE d_w_id = w AND d_id = d;
  IF by_name THEN CALL customer_by_name(c_w, c_d, name_number, c); END IF;
  UPDATE customer
    SET c_balance = c_balance - amount, c_ytd_payment = c_ytd_payment + amount, c_payment_cnt = c_payment_cnt + 1,
        c_data = IF(c_credit = 'BC', LEFT(CONCAT_WS(' ', c, c_d, c_w, d, w, amount, c_data), 500), c_data)
    WHERE c_w_id = c_w AND c_d_id = c_d AND c_id = c;
  INSERT INTO history VALUES (c_w, c_d, c, w, d, NOW(), amount, CONCAT(warehouse_name, '    ', district_name));
  SELECT c_first, c_middle, c_last, c_street_1, c_street_2, c_city, c_state, c_zip, c_phone, c_since,
         c_credit, c_credit_lim, c_discount, c_balance
    FROM customer WHERE c_w_id = c_w AND c_d_id = c_d AND c_id = c;
  COMMIT;
END //

CREATE PROCEDURE order_status(w INT, d INT, by_name INT, name_number INT, c INT)
BEGIN
  DECLARE o INT;

  START TRANSACTION;
  IF by_name THEN CALL customer_by_name(w, d, name_number, c); END IF;
  SELECT c_first, c_middle, c_last, c_balance FROM customer WHERE c_w_id = w AND c_d_id = d AND c_id = c;
  SELECT MAX(o_id) INTO o FROM orders WHERE o_w_id = w AND o_d_id = d AND o_c_id = c;
  SELECT o_id, o_entry_d, o_carrier_id FROM orders WHERE o_w_id = w AND o_d_id = d AND o_id = o;
  SELECT ol_i_id, ol_supply_w_id, ol_quantity, ol_amount, ol_delivery_d
    FROM order_line WHERE ol_w_id = w AND ol_d_id = d AND ol_o_id = o;
  COMMIT;
END //

CREATE PROCEDURE delivery(w INT, carrier INT)
BEGIN
  DECLARE o, c INT;
  DECLARE d INT DEFAULT 0;
  DECLARE total DECIMAL(12, 2);
  DECLARE CONTINUE HANDLER FOR NOT FOUND SET o = NULL;

  START TRANSACTION;
  WHILE d < 10 DO
    SET d = d + 1;
    SELECT no_o_id INTO o FROM new_orders WHERE no_w_id = w AND no_d_id = d ORDER BY no_o_id LIMIT 1 FOR UPDATE;
    IF o IS NOT NULL THEN
      DELETE FROM new_orders WHERE no_w_id = w AND no_d_id = d AND no_o_id = o;
      SELECT o_c_id INTO c FROM orders WHERE o_w_id = w AND o_d_id = d AND o_id = o FOR UPDATE;
      UPDATE orders SET o_carrier_id = carrier WHERE o_w_id = w AND o_d_id = d AND o_id = o;
      UPDATE order_line SET ol_delivery_d = NOW() WHERE ol_w_id = w AND ol_d_id = d AND ol_o_id = o;
      SELECT SUM(ol_amount) INTO total FROM order_line WHERE ol_w_id = w AND ol_d_id = d AND ol_o_id = o;
      UPDATE customer SET c_balance = c_balance + total, c_delivery_cnt = c_delivery_cnt + 1
        WHERE c_w_id = w AND c_d_id = d AND c_id = c;
    END IF;
  END WHILE;
  COMMIT;
END //

CREATE PROCEDURE stock_level(w INT, d INT, threshold INT)
BEGIN
  DECLARE o INT;

  START TRANSACTION;
  SELECT d_next_o_id INTO o FROM district WHERE d_w_id = w AND d_id = d;
  SELECT COUNT(DISTINCT s_i_id) AS low_stock FROM order_line STRAIGHT_JOIN stock ON s_w_id = w AND s_i_id = ol_i_id
    WHERE ol_w_id = w AND ol_d_id = d AND ol_o_id BETWEEN o - 20 AND o - 1 AND s_quantity < threshold;
  COMMIT;
END //
