package manifests

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"
)

// An object is a manifest, as its topmost field.
type object struct {
	field
	kind    Kind
	rank    int
	subject Note
	notes   *[]Note
}

// A field remembers whether it has been read, so that all the others can be reported.
type field struct {
	object *object
	path   string
	value  any
	parts  map[string]*field // by path, those that have been looked at
	taken  bool
}

func (f *field) part(path string, value any) *field {
	if f.parts == nil {
		f.parts = map[string]*field{}
	}
	if f.parts[path] == nil {
		f.parts[path] = &field{object: f.object, path: path, value: value}
	}
	return f.parts[path]
}

// at looks into a map. What is not there has no value.
func (f *field) at(keys ...string) *field {
	for _, key := range keys {
		entries, _ := f.value.(map[string]any)
		f = f.part(strings.TrimPrefix(f.path+"."+key, "."), entries[key])
	}
	return f
}

func (f *field) keys() []string {
	return slices.Sorted(maps.Keys(shaped[map[string]any](f, "a map")))
}

func (f *field) items() (items []*field) {
	for i, value := range shaped[[]any](f, "a list") {
		items = append(items, f.part(fmt.Sprintf("%s[%d]", f.path, i), value))
	}
	return items
}

func shaped[T any](f *field, shape string) T {
	value, ok := f.value.(T)
	if !ok && f.isSet() && !f.taken {
		f.refuse(shape)
	}
	return value
}

func (f *field) isSet() bool { return f.value != nil }

// note is all that is said of the field and its parts.
func (f *field) note(format string, arguments ...any) {
	f.remark(format, arguments...)
	f.taken = true
}

// remark leaves the field's parts to be read or reported.
func (f *field) remark(format string, arguments ...any) {
	*f.object.notes = append(*f.object.notes, f.noteOf(fmt.Sprintf(format, arguments...)))
}

func (f *field) noteOf(text string) Note {
	n := f.object.subject
	n.Field, n.Text = f.path, text
	return n
}

func (f *field) refuse(shape string) { f.note("must be %s, and is taken as not set", shape) }

// text also takes a number or a truth value, as one that was saved without its quotes.
func (f *field) text() string {
	switch value := f.value.(type) {
	case float64:
		f.taken = true
		return strconv.FormatFloat(value, 'f', -1, 64)
	case string, bool, int64:
		f.taken = true
		return fmt.Sprint(value)
	}
	return shaped[string](f, "text")
}

func (f *field) texts() (texts []string) {
	for _, item := range f.items() {
		texts = append(texts, item.text())
	}
	return texts
}

func (f *field) textMap() map[string]string {
	texts := map[string]string{}
	for _, key := range f.keys() {
		texts[key] = f.at(key).text()
	}
	return texts
}

// oneOf returns the first choice, which is the default, unless the field has another of them.
func (f *field) oneOf(choices ...string) string {
	text := cmp.Or(f.text(), choices[0])
	if !slices.Contains(choices, text) {
		f.note("must be one of %s, and is taken as the first", strings.Join(choices, ", "))
		return choices[0]
	}
	return text
}

// honour takes a field that says one of the things that we do anyway. Any other value is left to be reported.
func (f *field) honour(values ...string) {
	f.taken = f.taken || slices.Contains(values, fmt.Sprint(f.value))
}

func (f *field) flag(otherwise bool) bool {
	return f.oneOf(fmt.Sprint(otherwise), fmt.Sprint(!otherwise)) == "true"
}

// number is zero if the field is not set.
func (f *field) number(least int) int {
	text := f.text()
	number, err := strconv.ParseInt(text, 10, 32)
	if text != "" && (err != nil || int(number) < least) {
		f.refuse(fmt.Sprintf("a whole number from %d to %d", least, math.MaxInt32))
		return 0
	}
	return int(number)
}

// A vast exponent would take minutes to parse.
var vastExponent = regexp.MustCompile(`[eE][-+]?\d{3}`)

func (f *field) quantity() (q resource.Quantity, ok bool) {
	const longest = 64
	text := f.text()
	if text != "" && len(text) <= longest && !vastExponent.MatchString(text) {
		q, err := resource.ParseQuantity(text)
		if err == nil && q.Sign() >= 0 {
			return q, true
		}
	}
	if text != "" {
		f.refuse("an amount such as 8, 500m or 64Gi")
	}
	return q, false
}

// selector matches nothing if the field is not set, or is faulty in any part.
func (f *field) selector() labels.Selector {
	if f.taken = true; !f.isSet() {
		return labels.Nothing()
	}
	var spec metav1.LabelSelector
	text, _ := json.Marshal(f.value) // it came from JSON
	err := yaml.UnmarshalStrict(text, &spec)
	selector, invalid := metav1.LabelSelectorAsSelector(&spec)
	if err != nil || invalid != nil {
		f.note("is not a valid label selector, and so matches nothing")
		return labels.Nothing()
	}
	return selector
}

func (o *object) reportRest() {
	for _, key := range []string{"apiVersion", "kind", "metadata", "status"} {
		o.at(key).taken = true
	}
	o.report()
}

// report notes the widest fields of which nothing has been read.
func (f *field) report() {
	_, isMap := f.value.(map[string]any)
	_, isList := f.value.([]any)
	switch {
	case f.taken || isEmpty(f.value):
	case isList && f.parts != nil && f.parts[f.path+"[0]"] == nil:
		f.refuse("a map")
	case f.parts == nil || !isMap && !isList:
		f.note("%s", instead(f.object.kind.Kind, f.path))
	case isMap:
		for _, key := range f.keys() {
			f.at(key).report()
		}
	default:
		for _, item := range f.items() {
			item.report()
		}
	}
}

func isEmpty(value any) bool {
	switch v := value.(type) {
	case map[string]any:
		return len(v) == 0
	case []any:
		return len(v) == 0
	}
	return value == nil || value == ""
}
