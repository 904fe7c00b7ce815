// Stands where Nsight would, and logs each NVTX range to the file named by NVTX_LOG.
// NVTX loads it through NVTX_INJECTION64_PATH. Without NVTX_LOG it listens and does nothing.
// A line is: action, thread, domain, name, payload, colour, with tabs between.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CALLBACK_TABLE = 1, CORE2_MODULE = 5 };
enum { MARK = 1, START = 2, END = 3, PUSH = 4, POP = 5, REGISTER_STRING = 10, CREATE_DOMAIN = 12 };

typedef void (*Function)(void);

struct Callbacks {
  size_t size;
  int (*get)(int module, Function*** table, unsigned* count);
};

struct Attributes {
  uint16_t version, size;
  uint32_t category;
  int32_t color_type;
  uint32_t color;
  int32_t payload_type, reserved;
  int64_t payload;
  int32_t message_type;
  const char* message;  // a handle from register_string, which is the text itself
};

static FILE* out;

static int note(const char* action, const char* domain, const struct Attributes* event) {
  static const struct Attributes none = {.message = ""};
  if (!out) return 0;
  if (!event) event = &none;
  const long long payload = event->payload_type ? event->payload : -1;
  fprintf(out, "%s\t%lu\t%s\t%s\t%lld\t%u\n", action, (unsigned long)pthread_self(),
          domain ? domain : "", event->message, payload, event->color);
  return 0;
}

static char* create_domain(const char* name) { return strdup(name); }

static char* register_string(const char* domain, const char* text) {
  note("register", domain, &(struct Attributes){.message = text});
  return strdup(text);
}

static void mark(const char* domain, const struct Attributes* event) {
  note("mark", domain, event);
}
static int push(const char* domain, const struct Attributes* event) {
  return note("push", domain, event);
}
static int pop(const char* domain) { return note("pop", domain, NULL); }

static uint64_t start(const char* domain, const struct Attributes* event) {
  static uint64_t count;
  note("start", domain, event);
  return ++count;
}

static void end(const char* domain, uint64_t id) {
  note("end", domain, &(struct Attributes){.message = "", .payload_type = 1, .payload = id});
}

int InitializeInjectionNvtx2(const void* (*get_table)(uint32_t)) {
  Function** table;
  unsigned count;
  if (!out && getenv("NVTX_LOG")) out = fopen(getenv("NVTX_LOG"), "w");
  ((const struct Callbacks*)get_table(CALLBACK_TABLE))->get(CORE2_MODULE, &table, &count);
  *table[MARK] = (Function)mark;
  *table[START] = (Function)start;
  *table[END] = (Function)end;
  *table[PUSH] = (Function)push;
  *table[POP] = (Function)pop;
  *table[REGISTER_STRING] = (Function)register_string;
  *table[CREATE_DOMAIN] = (Function)create_domain;
  return 1;
}
