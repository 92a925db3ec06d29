"""Transactions as SQL scripts, and the data sets that they run on."""
