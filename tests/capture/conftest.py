from tests.sql.databases import database as database
