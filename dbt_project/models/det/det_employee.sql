{{ config(materialized='incremental') }}

with

staged as (
    {{ new_rows(source('stg', 'employee')) }}
)

select
    id,
    name,
    email,
    password,
    about,
    token,
    country,
    location,
    lng,
    lat,
    dob,
    gender,
    user_type,
    user_status,
    profile_picture,
    cover_picture,
    enablefollowme,
    sendmenotifications,
    send_textmessages,
    enabletagging,
    created_at,
    updated_at,
    livelng,
    livelat,
    live_location,
    credit_balance,
    my_cash,
    {{ join_text(['name', 'email', 'password'], '-') }} as details,
    {{ new_columns(source('stg', 'employee')) }}
    _row_id,
    _load_id,
    _loaded_at,
    _source
from staged
