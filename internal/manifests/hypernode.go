package manifests

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/labels"
)

type hyperNodes struct {
	all []*hyperNode // the lowest tier first
	// byNode and patterned are the ways to find those that have nodes as members.
	byNode    map[string]*hyperNode
	patterned []*hyperNode
	// aliases give the tier for each number and tierName.
	aliases map[string]string
}

type hyperNode struct {
	name, tierName  string
	tier            int
	nodes, children []member
	parent          *hyperNode
	spec            *field
}

// A member has one of the three ways to select.
type member struct {
	name     string
	pattern  *regexp.Regexp
	selector labels.Selector
	field    *field
}

func (m member) matches(name string, nodeLabels map[string]string) bool {
	return m.name == name || m.pattern != nil && m.pattern.MatchString(name) || m.selector != nil && m.selector.Matches(labels.Set(nodeLabels))
}

func (t *translator) readHyperNode(o *object) {
	spec := o.at("spec")
	h := &hyperNode{name: o.subject.Name, tier: spec.at("tier").number(0), tierName: spec.at("tierName").text(), spec: spec}
	for _, f := range spec.at("members").items() {
		switch kind, m := f.at("type").text(), readMember(f); {
		case m.name == "" && m.pattern == nil && m.selector == nil:
			f.note("is left out: it needs an exactMatch, a valid regexMatch or a labelMatch")
		case kind == "Node":
			h.nodes = append(h.nodes, m)
		case kind == "HyperNode" && m.selector == nil:
			h.children = append(h.children, m)
		default:
			f.note("is left out: its type must be Node, or HyperNode with an exactMatch or a regexMatch")
		}
	}
	t.all = append(t.all, h)
}

func readMember(f *field) member {
	m, selector := member{field: f}, f.at("selector")
	if m.name = selector.at("exactMatch", "name").text(); m.name != "" {
		return m
	} else if pattern := selector.at("regexMatch", "pattern").text(); pattern != "" {
		m.pattern, _ = regexp.Compile(pattern) // the caller reports a member that has nothing
	} else if selector.at("labelMatch").isSet() {
		m.selector = selector.at("labelMatch").selector()
	}
	return m
}

// settleHyperNodes links them, and returns their tiers if there are any.
func (t *translator) settleHyperNodes() []*levels {
	if len(t.all) == 0 {
		return nil
	}
	slices.SortStableFunc(t.all, func(a, b *hyperNode) int { return a.tier - b.tier })
	byName := map[string]*hyperNode{}
	t.byNode = map[string]*hyperNode{}
	for _, h := range t.all {
		byName[h.name] = h
	}
	for _, h := range t.all {
		for _, m := range h.nodes {
			if other := t.byNode[m.name]; other != nil && other != h {
				m.field.remark("is left out: that node is in %s", other.name)
			} else if m.name != "" {
				t.byNode[m.name] = h
			} else if len(t.patterned) == 0 || t.patterned[len(t.patterned)-1] != h {
				t.patterned = append(t.patterned, h)
			}
		}
		for _, m := range h.children {
			t.adopt(h, m, byName)
		}
	}
	return []*levels{t.nameTiers()}
}

func (t *translator) adopt(h *hyperNode, m member, byName map[string]*hyperNode) {
	children := []*hyperNode{byName[m.name]}
	if m.pattern != nil {
		children = slices.DeleteFunc(slices.Clone(t.all), func(child *hyperNode) bool { return child.tier >= h.tier || !m.matches(child.name, nil) })
	}
	for _, child := range children {
		if child == nil || child.tier >= h.tier {
			m.field.remark("is left out: there is no such HyperNode in a lower tier")
		} else if child.parent = cmp.Or(child.parent, h); child.parent != h {
			m.field.remark("%s stays in %s", child.name, child.parent.name)
		}
	}
}

// nameTiers calls each by its first tierName, or else tier-N.
func (t *translator) nameTiers() *levels {
	names := map[int]string{}
	for _, h := range t.all {
		if names[h.tier] == "" && h.tierName != nodeTier && !slices.Contains(slices.Collect(maps.Values(names)), h.tierName) {
			names[h.tier] = h.tierName
		}
	}
	l := &levels{field: t.all[0].spec.at("tier")}
	t.aliases = map[string]string{}
	for _, h := range t.all {
		number := strconv.Itoa(h.tier)
		name := cmp.Or(names[h.tier], "tier-"+number)
		if t.aliases[number], t.aliases["tier-"+number] = name, name; !slices.Contains(l.labels, name) {
			l.labels = append(l.labels, name)
		}
		if h.tierName != "" && h.tierName != name {
			h.spec.at("tierName").remark("is not honoured: tier %d is called %s", h.tier, name)
		}
		h.tierName = name
	}
	return l
}

// above returns the HyperNodes that a node is in, by tier. One that names it goes before one that matches it.
func (all *hyperNodes) above(nodeName string, nodeLabels map[string]string) map[string]string {
	h := all.byNode[nodeName]
	for _, candidate := range all.patterned {
		if h == nil && slices.ContainsFunc(candidate.nodes, func(m member) bool { return m.matches(nodeName, nodeLabels) }) {
			h = candidate
		}
	}
	domains := map[string]string{}
	for ; h != nil; h = h.parent {
		domains[h.tierName] = h.name
	}
	return domains
}
