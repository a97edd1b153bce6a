#define TOY_MAGIC 0x74
