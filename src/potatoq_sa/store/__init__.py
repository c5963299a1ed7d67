"""The only place with SQL. Functions take a connection that `Database` opened or borrowed."""
