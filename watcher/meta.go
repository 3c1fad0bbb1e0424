package watcher

import "github.com/ambit-mesh/ambit/watcher/fact"

// Authors returns who wrote the objects of the batch that is being handled, where that is known.
func (w *Watcher) Authors() map[fact.Key]fact.Author { return w.store.Authors() }

// Labels returns the labels of the object that a fact comes from. Those of nodes, classes,
// EndpointSlices and ConfigMaps are not kept.
func (w *Watcher) Labels(c fact.Change) fact.Labels { return w.store.Labels(c) }
