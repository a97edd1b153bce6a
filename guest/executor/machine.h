#pragma once

static inline void prepare_machine(void)
{
}
