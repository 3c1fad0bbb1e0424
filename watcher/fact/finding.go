package fact

// A Finding tells an operator about configuration that does not do what it
// seems to, or that ambit cannot read or serve.
type Finding struct {
	// Code names the kind of finding, in a form that scripts can rely on.
	Code string `json:"code"`
	// Object is "Kind namespace/name", or a file and line.
	Object string `json:"object"`
	// Effect says what is wrong and what happens because of it.
	Effect string `json:"effect"`
	// Fix says what to do about it.
	Fix string `json:"fix"`
	// Closed says that ambit fails closed until this is corrected: it refuses more
	// than was written, keeps an earlier version in force, or does not serve.
	Closed bool `json:"closed,omitempty"`
	// Departs says that ambit serves otherwise than istiod here, on purpose.
	Departs bool `json:"departs,omitempty"`
}

// Codes of the findings that sources report.
const (
	CodeInvalidObject   = "invalid-object"
	CodeUnreadableFile  = "unreadable-file"
	CodeUnknownField    = "unknown-field"
	CodeDuplicateObject = "duplicate-object"
	CodeRemoteCluster   = "remote-cluster"
)

// CodeOverBudget is for an object that is refused because it would yield too much.
const CodeOverBudget = "over-budget"

// A Report holds a source's current findings about one subject, such as a file.
type Report struct {
	Findings []Finding
}
