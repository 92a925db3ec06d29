\draw email from SELECT email FROM customers
SELECT id, name FROM customers WHERE email = :email;
