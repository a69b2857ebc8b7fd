{{ config(materialized='incremental') }}

with

cleaned as (
    {{ new_rows(ref('det_hierarchy')) }}
)

select * from cleaned
