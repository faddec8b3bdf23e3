/* The entry point: loads the inner plugin, and plants the defect that the environment names. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "wrapper.h"

const struct defect *planted;
cclkit_adaptor inner;

static struct defect *defects;
static cclkit_adaptor adaptor;
static char problem[512];

void register_defect(struct defect *defect) {
    defect->next = defects;
    defects = defect;
}

static bool find_defect(void) {
    static const struct defect none = {.name = "none"};
    static const struct defect none_queued = {.name = "none-queued", .queued = true};
    const char *name = getenv("CCLKIT_DEFECT");
    if (!name) name = "";
    if (!strcmp(name, none.name)) planted = &none;
    if (!strcmp(name, none_queued.name)) planted = &none_queued;
    for (const struct defect *defect = defects; defect; defect = defect->next)
        if (!strcmp(name, defect->name)) planted = defect;
    if (!planted)
        snprintf(
            problem, sizeof problem,
            "CCLKIT_DEFECT is \"%s\", which is not none, none-queued or a defect of this build",
            name);
    return planted;
}

static bool load_inner(const cclkit_host *host) {
    const char *path = getenv("CCLKIT_BLIND_INNER");
    void *library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    const cclkit_plugin *(*entry)(const cclkit_host *) =
        library ? dlsym(library, "cclkit_plugin_entry") : NULL;
    if (!entry) {
        snprintf(problem, sizeof problem, "CCLKIT_BLIND_INNER must name the plugin to wrap: %s",
                 path ? dlerror() : "it is not set");
        return false;
    }
    const cclkit_plugin *plugin = entry == cclkit_plugin_entry ? NULL : entry(host);
    if (!plugin || plugin->abi_major != CCLKIT_ABI_MAJOR || plugin->count == 0) {
        snprintf(problem, sizeof problem, "%s has no adaptor that can be wrapped", path);
        return false;
    }
    memcpy(&inner, plugin->adaptors[0], MIN(sizeof inner, plugin->adaptors[0]->size));
    return true;
}

static void plant(void) {
#define REPLACE(slot) adaptor.slot = planted->slots.slot ? planted->slots.slot : base.slot
    REPLACE(open);
    REPLACE(close);
    REPLACE(alloc);
    REPLACE(free);
    REPLACE(create_stream);
    REPLACE(destroy_stream);
    REPLACE(stream_sync);
    REPLACE(record_event);
    REPLACE(event_sync);
    REPLACE(event_hold);
    REPLACE(destroy_event);
    REPLACE(abort);
    REPLACE(async_error);
    adaptor.option_keys = inner.option_keys;
    adaptor.probe = inner.probe;
    adaptor.device_count = inner.device_count;
    adaptor.rank_environment = inner.rank_environment;
}

/* The entry point cannot report an error, so the first slots that a host calls do. */
static cclkit_status refuse_probe(cclkit_facts *library, cclkit_error *error) {
    (void)library;
    return fail(error, CCLKIT_ERROR_INVALID_ARGUMENT, problem);
}

static cclkit_status refuse_open(const cclkit_open *request, void **device, cclkit_error *error) {
    (void)request, (void)device;
    return fail(error, CCLKIT_ERROR_INVALID_ARGUMENT, problem);
}

const cclkit_plugin *cclkit_plugin_entry(const cclkit_host *host) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static const cclkit_adaptor *const adaptors[] = {&adaptor};
    static const cclkit_plugin plugin = {
        .size = sizeof plugin,
        .abi_major = CCLKIT_ABI_MAJOR,
        .abi_minor = CCLKIT_ABI_MINOR,
        .count = 1,
        .adaptors = adaptors,
    };
    pthread_mutex_lock(&lock);
    if (!adaptor.size) {
        adaptor = base;
        if (find_defect() && load_inner(host)) {
            plant();
        } else {
            adaptor.probe = refuse_probe;
            adaptor.open = refuse_open;
        }
    }
    pthread_mutex_unlock(&lock);
    return &plugin;
}
