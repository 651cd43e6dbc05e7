// Fast mode uses these in place of the arithmetic in a design's headers, unless those were edited.
// tests/emulator/test_stand_ins.py holds each to the template that it replaces.
#pragma once
#include <quick_crc.h>
#include <vector_products.h>
#include <vector_rounding.h>
