package manifests

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// nodeTier is the ledger's lowest.
const nodeTier = "node"

// wellKnownTiers serve where nothing else names any, closest first.
var wellKnownTiers = []string{
	"cloud.google.com/gce-topology-host", "nvidia.com/gpu.clique", "cloud.google.com/gce-topology-subblock", "cloud.google.com/gce-topology-block",
	"topology.k8s.aws/network-node-layer-3", "topology.k8s.aws/network-node-layer-2", "topology.k8s.aws/network-node-layer-1", corev1.LabelTopologyZone,
}

type topology struct {
	guessed bool // the tiers are the well-known ones
	hyperNodes
}

// levels are a Topology's labels, closest first.
type levels struct {
	name   string
	labels []string
	field  *field
}

func (t *translator) readTopology(o *object) {
	l := &levels{name: o.subject.Name, field: o.at("spec", "levels")}
	for _, level := range slices.Backward(l.field.items()) {
		if label := level.at("nodeLabel").text(); label == "" || label == nodeTier || slices.Contains(l.labels, label) {
			level.note("is left out: it needs a nodeLabel of its own")
		} else if label != corev1.LabelHostname {
			l.labels = append(l.labels, label)
		}
	}
	t.levels = append(t.levels, l)
}

func (t *translator) settleTiers(own []string) (tiers []string) {
	const mostTiers = 16
	declared := slices.Concat(t.levels, t.settleHyperNodes())
	for _, tier := range own {
		if tier != "" && tier != nodeTier && tier != corev1.LabelHostname && !slices.Contains(tiers, tier) {
			tiers = append(tiers, tier)
		}
	}
	if own == nil {
		for _, l := range declared {
			tiers = merge(tiers, l.labels)
		}
		if tiers = tiers[:min(len(tiers), mostTiers)]; len(declared) == 0 {
			tiers, t.guessed = wellKnownTiers, true
		}
	}
	for _, l := range declared {
		below := -1
		for _, label := range l.labels {
			if at := slices.Index(tiers, label); at < 0 && own != nil {
				l.field.remark("%s is no tier, since capacity.tiers does not list it", label)
			} else if at < 0 {
				l.field.remark("%s is no tier, since there are %d already", label, mostTiers)
			} else if at < below {
				l.field.remark("%s is taken to be closer than %s, as other tiers have it", label, tiers[below])
			} else {
				below = at
			}
		}
	}
	return tiers
}

// merge puts each new tier just below the next one that is known.
func merge(tiers, more []string) []string {
	above := len(tiers)
	for _, tier := range slices.Backward(more) {
		if at := slices.Index(tiers, tier); at >= 0 {
			above = at
		} else {
			tiers = slices.Insert(tiers, above, tier)
		}
	}
	return tiers
}

// TiersFor returns the Options' tiers without the well-known labels that no node has.
func (s *Set) TiersFor(seen func(label string) bool) []string {
	return slices.DeleteFunc(slices.Clone(s.Options.Tiers), func(tier string) bool { return s.guessed && !seen(tier) })
}

// Tier returns the ledger's tier for a node label, or for a HyperNode's tierName or tier.
func (s *Set) Tier(name string) (tier string, ok bool) {
	if name == corev1.LabelHostname || name == nodeTier {
		return nodeTier, true
	}
	tier = cmp.Or(s.aliases[name], name)
	return tier, slices.Contains(s.Options.Tiers, tier)
}

// Domains returns a node's domain in each tier. Where it has none, the domain below stands alone there, and so stays whole.
func (s *Set) Domains(nodeName string, nodeLabels map[string]string) map[string]string {
	domains, below := s.above(nodeName, nodeLabels), ""
	for _, tier := range s.Options.Tiers {
		if domain := cmp.Or(domains[tier], nodeLabels[tier]); domain != "" {
			domains[tier], below = domain, domain
		} else if below != "" {
			domains[tier] = "of " + below
		}
	}
	return domains
}
