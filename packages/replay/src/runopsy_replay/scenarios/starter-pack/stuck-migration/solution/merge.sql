update orders set customer = (
    select min(same.id) from customers own join customers same on lower(trim(same.email)) = lower(trim(own.email))
    where own.id = orders.customer
);
delete from customers where id not in (select min(id) from customers group by lower(trim(email)));
