// Stands where Nsight would, and logs each NVTX range to the file named by NVTX_LOG.
// NVTX loads it through NVTX_INJECTION64_PATH.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CALLBACK_TABLE = 1, CORE2_MODULE = 5, PUSH = 4, POP = 5, REGISTER_STRING = 10, CREATE_DOMAIN = 12 };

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

static char* create_domain(const char* name) { return strdup(name); }
static char* register_string(const char* domain, const char* text) { return strdup(text); }

static int push(const char* domain, const struct Attributes* event) {
  const long long payload = event->payload_type ? event->payload : -1;
  fprintf(out, "push %lu %s %s %lld\n", (unsigned long)pthread_self(), domain, event->message, payload);
  return 0;
}

static int pop(const char* domain) {
  fprintf(out, "pop %lu %s\n", (unsigned long)pthread_self(), domain);
  return 0;
}

int InitializeInjectionNvtx2(const void* (*get_table)(uint32_t)) {
  Function** table;
  unsigned count;
  if (!out) out = fopen(getenv("NVTX_LOG"), "w");
  ((const struct Callbacks*)get_table(CALLBACK_TABLE))->get(CORE2_MODULE, &table, &count);
  *table[PUSH] = (Function)push;
  *table[POP] = (Function)pop;
  *table[REGISTER_STRING] = (Function)register_string;
  *table[CREATE_DOMAIN] = (Function)create_domain;
  return 1;
}
