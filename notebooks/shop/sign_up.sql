\draw email, name from SELECT email, name FROM customers
\fresh
INSERT INTO customers (email, name) VALUES (:email, :name);
