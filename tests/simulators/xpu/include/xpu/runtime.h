// The simulator's stand-in for XRE's header.
#pragma once

typedef void* XPUStream;
