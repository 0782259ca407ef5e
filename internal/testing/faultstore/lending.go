package faultstore

import "github.com/srptd/srptd/internal/lend"

// Lending is a Store whose reads may be sent straight from the memory of the store
// inside, which must be a lend.Store. Such reads meet none of its rules.
type Lending struct{ *Store }

// Lendable implements lend.Store.
func (l Lending) Lendable() lend.Memory { return l.Unwrap().(lend.Store).Lendable() }
