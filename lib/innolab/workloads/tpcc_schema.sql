-- The nine tables of clause 1.3. They have no foreign keys, so that any of them can be partitioned.
CREATE TABLE warehouse (
  w_id SMALLINT PRIMARY KEY, w_name VARCHAR(10),
  w_street_1 VARCHAR(20), w_street_2 VARCHAR(20), w_city VARCHAR(20), w_state CHAR(2), w_zip CHAR(9),
  w_tax DECIMAL(4, 4), w_ytd DECIMAL(14, 2)
) ENGINE = InnoDB CHARSET = latin1;

CREATE TABLE district (
  d_w_id SMALLINT, d_id TINYINT, d_name VARCHAR(10),
  d_street_1 VARCHAR(20), d_street_2 VARCHAR(20), d_city VARCHAR(20), d_state CHAR(2), d_zip CHAR(9),
  d_tax DECIMAL(4, 4), d_ytd DECIMAL(14, 2), d_next_o_id INT,
  PRIMARY KEY (d_w_id, d_id)
) ENGINE = InnoDB CHARSET = latin1;

CREATE TABLE customer (
  c_w_id SMALLINT, c_d_id TINYINT, c_id INT, c_first VARCHAR(16), c_middle CHAR(2), c_last VARCHAR(16),
  c_street_1 VARCHAR(20), c_street_2 VARCHAR(20), c_city VARCHAR(20), c_state CHAR(2), c_zip CHAR(9),
  c_phone CHAR(16), c_since DATETIME, c_credit CHAR(2), c_credit_lim DECIMAL(12, 2), c_discount DECIMAL(4, 4),
  c_balance DECIMAL(14, 2), c_ytd_payment DECIMAL(14, 2), c_payment_cnt INT, c_delivery_cnt INT, c_data VARCHAR(500),
  PRIMARY KEY (c_w_id, c_d_id, c_id), KEY by_name (c_w_id, c_d_id, c_last, c_first)
) ENGINE = InnoDB CHARSET = latin1;

CREATE TABLE history (
  h_c_w_id SMALLINT, h_c_d_id TINYINT, h_c_id INT, h_w_id SMALLINT, h_d_id TINYINT,
  h_date DATETIME, h_amount DECIMAL(6, 2), h_data VARCHAR(24)
) ENGINE = InnoDB CHARSET = latin1;

CREATE TABLE orders (
  o_w_id SMALLINT, o_d_id TINYINT, o_id INT, o_c_id INT,
  o_entry_d DATETIME, o_carrier_id TINYINT, o_ol_cnt TINYINT, o_all_local TINYINT,
  PRIMARY KEY (o_w_id, o_d_id, o_id), KEY by_customer (o_w_id, o_d_id, o_c_id, o_id)
) ENGINE = InnoDB CHARSET = latin1;

CREATE TABLE new_orders (
  no_w_id SMALLINT, no_d_id TINYINT, no_o_id INT,
  PRIMARY KEY (no_w_id, no_d_id, no_o_id)
) ENGINE = InnoDB CHARSET = latin1;

CREATE TABLE order_line (
  ol_w_id SMALLINT, ol_d_id TINYINT, ol_o_id INT, ol_number TINYINT, ol_i_id INT, ol_supply_w_id SMALLINT,
  ol_delivery_d DATETIME, ol_quantity TINYINT, ol_amount DECIMAL(6, 2), ol_dist_info CHAR(24),
  PRIMARY KEY (ol_w_id, ol_d_id, ol_o_id, ol_number)
) ENGINE = InnoDB CHARSET = latin1;

CREATE TABLE item (
  i_id INT PRIMARY KEY, i_im_id INT, i_name VARCHAR(24), i_price DECIMAL(5, 2), i_data VARCHAR(50)
) ENGINE = InnoDB CHARSET = latin1;

CREATE TABLE stock (
  s_w_id SMALLINT, s_i_id INT, s_quantity SMALLINT,
  s_dist_01 CHAR(24), s_dist_02 CHAR(24), s_dist_03 CHAR(24), s_dist_04 CHAR(24), s_dist_05 CHAR(24),
  s_dist_06 CHAR(24), s_dist_07 CHAR(24), s_dist_08 CHAR(24), s_dist_09 CHAR(24), s_dist_10 CHAR(24),
  s_ytd INT, s_order_cnt INT, s_remote_cnt INT, s_data VARCHAR(50),
  PRIMARY KEY (s_w_id, s_i_id)
) ENGINE = InnoDB CHARSET = latin1;
