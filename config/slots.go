package config

// KVStore is where llama.cpp's slots are kept.
type KVStore struct{}

// Node is for the role of that name.
type Node struct{}

func defaultKVStore() KVStore { return KVStore{} }

func defaultNode() Node { return Node{} }

func (c *Config) checkSlots(*checker) {}
