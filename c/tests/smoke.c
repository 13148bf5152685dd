/* Uses every function of the C interface on the table at argv[1]: 1,000 rows of an int64 `id` that counts
 * from 0, a `vector` of [id, 0], and a `note` that is "seven" in row 7 alone. Version 1 has the tag
 * "first", the latest has a BTree on `id`, and the branch "trial" lacks the first 10 rows. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pilum.h"

/* The layouts that the Arrow C data and stream interfaces specify. */
struct ArrowSchema {
  const char *format, *name, *metadata;
  int64_t flags, n_children;
  struct ArrowSchema **children, *dictionary;
  void (*release)(struct ArrowSchema *);
  void *private_data;
};
struct ArrowArray {
  int64_t length, null_count, offset, n_buffers, n_children;
  const void **buffers;
  struct ArrowArray **children, *dictionary;
  void (*release)(struct ArrowArray *);
  void *private_data;
};
struct ArrowArrayStream {
  int (*get_schema)(struct ArrowArrayStream *, struct ArrowSchema *);
  int (*get_next)(struct ArrowArrayStream *, struct ArrowArray *);
  const char *(*get_last_error)(struct ArrowArrayStream *);
  void (*release)(struct ArrowArrayStream *);
  void *private_data;
};

#define CHECK(holds)                                                               \
  if (!(holds)) {                                                                  \
    fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #holds, pilum_last_error()); \
    exit(1);                                                                       \
  }
#define OK(call) CHECK((call) == PILUM_STATUS_OK)

enum { ROWS = 1000, MOST_MESSAGES = 16 };

typedef struct {
  size_t count, lens[MOST_MESSAGES];
  const uint8_t *bytes[MOST_MESSAGES];
} Messages;

/* Copies the first column of a stream into `ids`, releases the stream, and returns the count. */
static size_t read_ids(struct ArrowArrayStream *stream, int64_t *ids) {
  size_t count = 0;
  for (struct ArrowArray batch;; batch.release(&batch)) {
    CHECK(stream->get_next(stream, &batch) == 0);
    if (!batch.release) break;
    const struct ArrowArray *column = batch.children[0];
    memcpy(ids + count, (const int64_t *)column->buffers[1] + column->offset, column->length * sizeof *ids);
    count += column->length;
  }
  stream->release(stream);
  return count;
}

/* Adds the values of a stream of one binary column to `messages`, and releases the stream. */
static void read_messages(struct ArrowArrayStream *stream, Messages *messages) {
  struct ArrowArray batch;
  CHECK(stream->get_next(stream, &batch) == 0 && batch.release);
  const int32_t *offsets = batch.children[0]->buffers[1];
  for (int64_t row = 0; row < batch.length; row++) {
    CHECK(messages->count < MOST_MESSAGES);
    size_t len = messages->lens[messages->count] = offsets[row + 1] - offsets[row];
    const uint8_t *value = (const uint8_t *)batch.children[0]->buffers[2] + offsets[row];
    messages->bytes[messages->count++] = memcpy(malloc(len), value, len);
  }
  batch.release(&batch);
  stream->release(stream);
}

static size_t search_by_tasks(const PilumTable *table, const PilumSearch *search, const PilumSearchOptions *options,
                              int64_t *ids) {
  struct ArrowArrayStream stream;
  for (Messages outputs = {0}, tasks = {0};; tasks.count = 0) {
    bool done;
    OK(options ? pilum_search_step_with(table, search, options, outputs.bytes, outputs.lens, outputs.count, &done, &stream)
               : pilum_search_step(table, search, outputs.bytes, outputs.lens, outputs.count, &done, &stream));
    if (done) return read_ids(&stream, ids);
    read_messages(&stream, &tasks);
    outputs.count = 0;
    for (size_t task = 0; task < tasks.count; task++) {
      OK(pilum_run_search_task(table, tasks.bytes[task], tasks.lens[task], &stream));
      read_messages(&stream, &outputs);
    }
  }
}

static void open_in_other_ways(const char *location) {
  static int64_t ids[ROWS];
  struct ArrowArrayStream stream;
  PilumContext *context;
  PilumTable *table, *profiled;
  uint64_t version, rows;
  CHECK(pilum_new_context(&(PilumContextOptions){.threads = 5000}, &context) == PILUM_STATUS_INVALID_INPUT);
  OK(pilum_new_context(&(PilumContextOptions){.threads = 1, .cache_bytes = 1 << 20}, &context));
  PilumCacheStats stats;
  OK(pilum_cache_stats(context, &stats));
  CHECK(stats.capacity == 1 << 20);

  CHECK(pilum_open_with(location, &(PilumOpenOptions){.version = 1, .tag = "first"}, &table) ==
        PILUM_STATUS_INVALID_INPUT);
  CHECK(pilum_open_with(location, &(PilumOpenOptions){.time_micros = 1}, &table) == PILUM_STATUS_NOT_FOUND);
  OK(pilum_open_with(location, &(PilumOpenOptions){.tag = "first"}, &table));
  OK(pilum_describe(table, &version, NULL, NULL));
  CHECK(version == 1 && pilum_warm(table, "id") == PILUM_STATUS_NOT_FOUND);
  pilum_close(table);

  OK(pilum_open_with(location, &(PilumOpenOptions){.branch = "trial"}, &table));
  OK(pilum_describe(table, NULL, &rows, NULL));
  OK(pilum_take_ids(table, (uint64_t[]){17, 10}, 2, NULL, 0, &stream));
  CHECK(rows == ROWS - 10 && read_ids(&stream, ids) == 2 && ids[0] == 17 && ids[1] == 10);
  CHECK(pilum_take_ids(table, (uint64_t[]){3}, 1, NULL, 0, &stream) == PILUM_STATUS_NOT_FOUND);
  pilum_close(table);

  OK(pilum_open_with(location, &(PilumOpenOptions){.time_micros = UINT64_MAX, .context = context}, &table));
  pilum_free_context(context);
  OK(pilum_warm(table, NULL));
  struct ArrowArray batch;
  OK(pilum_indexes(table, &stream));
  CHECK(stream.get_next(&stream, &batch) == 0 && batch.length == 1);
  CHECK(!memcmp(batch.children[2]->buffers[2], "btree", 5) && *(const uint64_t *)batch.children[5]->buffers[1] == ROWS);
  batch.release(&batch);
  stream.release(&stream);

  PilumProfile *profile;
  OK(pilum_new_profile(&profile));
  OK(pilum_profiled(table, profile, &profiled));
  for (int is_profiled = 0; is_profiled < 2; is_profiled++) {
    OK(pilum_scan(is_profiled ? profiled : table, NULL, UINT64_MAX, &stream));
    CHECK(read_ids(&stream, ids) == ROWS);
    OK(pilum_profile_figures(profile, &stream));
    /* The first figure counts the ranges that were read. */
    CHECK(read_ids(&stream, ids) > 1 && (ids[0] > 0) == is_profiled);
  }
  pilum_free_profile(profile);
  pilum_close(profiled);
  pilum_close(table);
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  PilumTable *table = NULL;
  CHECK(pilum_open(argv[1], 99, NULL, 0, &table) == PILUM_STATUS_NOT_FOUND && !table);
  CHECK(pilum_open(NULL, 0, NULL, 0, &table) == PILUM_STATUS_INVALID_INPUT);
  OK(pilum_open(argv[1], 0, NULL, 0, &table));

  uint64_t rows;
  struct ArrowSchema schema;
  OK(pilum_describe(table, NULL, &rows, &schema));
  CHECK(rows == ROWS && schema.n_children == 3 && !strcmp(schema.children[1]->name, "vector"));
  schema.release(&schema);

  static int64_t ids[ROWS];
  struct ArrowArrayStream stream;
  const char *id[] = {"id"};
  PilumSelection selection = {id, 1, "id >= 400"};
  OK(pilum_scan(table, NULL, UINT64_MAX, &stream));
  CHECK(read_ids(&stream, ids) == ROWS && ids[ROWS - 1] == ROWS - 1);
  OK(pilum_scan(table, &selection, 2, &stream));
  CHECK(read_ids(&stream, ids) == 2 && ids[0] == 400 && ids[1] == 401);
  PilumQuery curated = {.select = "id * 2 AS twice", .filter = "id % 2 = 0", .order_by = "id DESC", .offset = 1};
  OK(pilum_query(table, &curated, 2, &stream));
  CHECK(read_ids(&stream, ids) == 2 && ids[0] == 1992 && ids[1] == 1988);
  OK(pilum_query(table, &(PilumQuery){.sample = 7}, UINT64_MAX, &stream));
  CHECK(read_ids(&stream, ids) == 7);

  uint64_t positions[] = {17, 3, 17, ROWS};
  OK(pilum_take(table, positions, 3, id, 1, &stream));
  CHECK(read_ids(&stream, ids) == 3 && ids[0] == 17 && ids[1] == 3 && ids[2] == 17);
  CHECK(pilum_take(table, positions, 4, NULL, 0, &stream) == PILUM_STATUS_INVALID_INPUT);
  CHECK(strstr(pilum_last_error(), "out of range"));

  Messages tasks = {0};
  OK(pilum_scan_tasks(table, &selection, &stream));
  read_messages(&stream, &tasks);
  size_t count = 0;
  for (size_t task = 0; task < tasks.count; task++) {
    OK(pilum_run_scan_task(table, tasks.bytes[task], tasks.lens[task], &stream));
    count += read_ids(&stream, ids + count);
  }
  CHECK(count == 600 && ids[0] == 400 && ids[599] == 999);

  float query[] = {10.0f, 0.0f};
  PilumSearch nearest = {.column = "vector", .vector = query, .dimension = 2, .k = 2, .selection = selection};
  OK(pilum_search(table, &nearest, &stream));
  CHECK(read_ids(&stream, ids) == 2 && ids[0] == 400 && ids[1] == 401);
  ids[0] = ids[1] = 0;
  CHECK(search_by_tasks(table, &nearest, NULL, ids) == 2 && ids[0] == 400 && ids[1] == 401);

  PilumSearchOptions late = {.postfilter = true};
  nearest.selection.filter = "id != 11 AND id != 9";
  nearest.k = 3;
  OK(pilum_search_with(table, &nearest, &late, &stream));
  CHECK(read_ids(&stream, ids) == 1 && ids[0] == 10);
  CHECK(search_by_tasks(table, &nearest, &late, ids) == 1 && search_by_tasks(table, &nearest, NULL, ids) == 3);

  PilumSearch words = {.column = "note", .words = "Seven"};
  CHECK(search_by_tasks(table, &words, NULL, ids) == 1 && ids[0] == 7);

  pilum_close(table);
  open_in_other_ways(argv[1]);
  return 0;
}
