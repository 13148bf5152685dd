/* DuckDB loads an extension only from a file with its own name and footer. This one passes the call on to
   the Python package's library, so that both share one copy of pilum, with its threads and caches. */

void (*pilum_entry_point)(void *input);

void pilum_init_c_api_v2(void *input) {
    if (pilum_entry_point) pilum_entry_point(input);
}
