package manifests

import (
	"maps"
	"slices"

	"github.com/headway-gateway/headway/admission"
)

func (t *translator) needsCluster(f *field, text string) {
	t.clusterNotes = append(t.clusterNotes, f.noteOf(text))
}

// OnMachine returns the options and notes for a ledger with no controller around it, whose nodes have those types.
// What a controller would ask of Held and Types is put into the capabilities.
func (s *Set) OnMachine(types []string) (admission.Options, []Note) {
	options, notes := admission.Options{Tiers: s.Options.Tiers}, slices.Concat(s.Notes, s.clusterNotes)
	for _, spec := range s.Options.Queues {
		q, allowed := s.queues[spec.Name], s.Types(spec.Name)
		say := func(text string) { notes = append(notes, Note{Kind: q.subject.Kind, Name: q.subject.Name, Text: text}) }
		if allowed != nil && !q.isCohort {
			spec.Capability = maps.Clone(spec.Capability)
			for _, name := range types {
				if !slices.Contains(allowed, name) {
					spec.Capability[ofType+name] = 0
				}
			}
			for _, name := range allowed {
				if !slices.Contains(types, name) {
					say("cannot use its flavor " + name + ", since that is the type of none of capacity.nodes")
				}
			}
		}
		if reason, _ := s.Held(spec.Name); reason != "" {
			say("refuses jobs, since " + reason)
			spec.Guarantee, spec.Deserved, spec.Capability = nil, nil, admission.Resources{gpu: 0, "cpu": 0, "memory": 0}
		}
		options.Queues = append(options.Queues, spec)
	}
	sortNotes(notes)
	return options, notes
}
