create table Employee (
    EmpID integer primary key,
    EmpName varchar(50),
    EmpDesignation varchar(50),
    EmpDepartment varchar(50),
    EmpJoining date,
    RecordModifiedDate datetime
);

insert into Employee values
(1, 'Ivy Sample', 'Miller', 'Production', '2019-03-04', '2024-01-10 09:00:00'),
(2, 'Juniper Sample', 'Millwright', 'Maintenance', '2020-06-15', '2024-01-10 09:00:00'),
(3, 'Kauri Sample', 'Driver', 'Delivery', '2021-01-11', '2024-01-11 13:30:00'),
(4, 'Larch Sample', 'Accountant', 'Finance', '2022-09-01', '2024-01-12 08:45:00'),
(5, 'Maple Sample', 'Buyer', 'Finance', '2023-02-20', '2024-01-15 16:20:00');

create table Item (
    ItemID integer primary key,
    ItemName varchar(50),
    ItemCategory varchar(50),
    ItemPrice numeric(18, 2),
    RecordModifiedDate datetime
);

insert into Item values
(1, 'Rye flour', 'Flour', 3.20, '2024-01-10 09:00:00'),
(2, 'Spelt flour', 'Flour', 4.75, '2024-01-10 09:00:00'),
(3, 'Rolled oats', 'Cereal', 2.10, '2024-01-13 10:05:00'),
(4, 'Millstone', 'Equipment', 1250.00, '2024-01-14 15:00:00');
