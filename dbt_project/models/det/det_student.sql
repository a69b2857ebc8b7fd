{{ config(materialized='incremental') }}

with

staged as (
    {{ new_rows(source('stg', 'student')) }}
)

select
    id,
    last_name,
    first_name,
    city,
    state,
    gender,
    student_status,
    major,
    country,
    age,
    sat,
    grade,
    height,
    {{ join_text(['first_name', 'last_name'], ' ') }} as full_name,
    {{ new_columns(source('stg', 'student')) }}
    _row_id,
    _load_id,
    _loaded_at,
    _source
from staged
