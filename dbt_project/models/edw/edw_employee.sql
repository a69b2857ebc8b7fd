{{ config(materialized='incremental') }}

with

cleaned as (
    {{ new_rows(ref('det_employee')) }}
)

select * from cleaned
