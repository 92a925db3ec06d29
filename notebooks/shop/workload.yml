# Each script with its weight. The scripts are looked for beside this file.
workload:
  product_page.sql: 30
  browse.sql: 15
  reviews.sql: 15
  search.sql: 10
  log_in.sql: 10
  order_details.sql: 6
  order_history.sql: 5
  checkout.sql: 5
  ship.sql: 2
  sign_up.sql: 2
