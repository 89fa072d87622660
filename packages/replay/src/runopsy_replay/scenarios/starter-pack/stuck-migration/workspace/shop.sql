create table customers (id integer primary key, email text not null);
create table orders (id integer primary key, customer integer references customers, cents integer);
insert into customers values (1, 'ada@example.com'), (2, 'bo@example.com'), (3, 'cy@example.com');
insert into orders values (1, 1, 500), (2, 2, 700), (3, 3, 900);
