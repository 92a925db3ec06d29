\set t random(1, :tables)
\set id random(1, :rows)
\set c random_string('###########-###########-###########-###########-###########-###########-###########-###########-###########-###########')
UPDATE sbtest:t SET c = :c WHERE id = :id;
