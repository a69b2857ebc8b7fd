-- Written by headrace, which keeps it up to date until you edit it (aacace5f).
{{ config(materialized='incremental') }}

with

staged as (
    {{ new_rows(source('stg', 'hr_employee')) }}
)

select
    emp_id,
    emp_name,
    emp_designation,
    emp_department,
    emp_joining,
    record_modified_date,
    {{ new_columns(source('stg', 'hr_employee')) }}
    _row_id,
    _load_id,
    _loaded_at,
    _source
from staged
