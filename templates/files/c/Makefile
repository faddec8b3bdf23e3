PLUGIN = {{plugin}}
HEADERS = {{headers_in_make}}
CCLKIT ?= cclkit
CONFORM ?= --level quick
CFLAGS ?= -O2 -g -Wall -Wextra -Wno-unused-parameter

# CHANGE: in place of compiling the demo library, link your own:
#     VENDOR_FILES =
#     VENDOR_FLAGS = -I/opt/acme/include -L/opt/acme/lib -Wl,-rpath,/opt/acme/lib -lacme
VENDOR_FILES = $(wildcard vendor/*.c vendor/*.h)
VENDOR_FLAGS = -Ivendor -pthread

# Only the entry symbol is exported, and a missing function fails the link rather than the load.
$(PLUGIN): $(wildcard src/*.c src/*.h) $(VENDOR_FILES) Makefile | sdk
	$(CC) -std=c11 -shared -fPIC -fvisibility=hidden -Wl,--no-undefined $(CFLAGS) $(LDFLAGS) \
	    -I$(HEADERS) -o $@ $(filter %.c,$^) $(VENDOR_FLAGS)

test: $(PLUGIN)
	$(CCLKIT) conform --adaptor ./$(PLUGIN) $(CONFORM)

sdk:
	@{{sdk_fetch}}

clean:
	rm -f $(PLUGIN)

.PHONY: test sdk clean
